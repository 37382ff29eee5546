defaults:
  - shared
  - data: files
  - _self_

out: null  # FILE.jsonl, for the model's labels of data.input; its answers are cached beside it
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
llm:
  url: null  # the server's address, such as http://localhost:8000/v1; there is no default
  model: null  # the model's name on that server
  key_variable: OPENAI_API_KEY  # the environment variable that holds the server's key, if it needs one
  max_rows: 2000  # the most rows to label; of more, a random sample is taken
  concurrency: 8  # the requests that are under way at a time
  examples: 4  # the most rows of data.train to show in each question
  shortlist: 60  # the most labels to offer for a row; of more, those most like it are taken
  max_characters: 4000  # the most that is sent of a text

defaults:
  - shared
  - _self_

model: null  # a saved model, or a bundle, which is served without torch
host: 127.0.0.1  # the address to listen on; any other lets other machines in, and there is no authentication
port: 8000  # the TCP port; 0: any free one
max_rows: 256  # the most rows in one request
max_megabytes: 32.0  # the largest body of one request
max_megapixels: 250.0  # the most that one request's images may have together
max_megasamples: 16.0  # the most values, in millions, of one request's series; one that is not audio may have a 64th
max_characters: 8000000  # the most that one request's texts may have together
max_waiting_rows: 2048  # the most rows that may wait for the model; past it, a request gets 503
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once

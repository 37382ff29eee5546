defaults:
  - shared
  - _self_

model: null  # a saved model
host: 127.0.0.1  # any other address lets other machines in, and there is no authentication
port: 8000  # 0: any free one
max_rows: 256  # in one request
max_megabytes: 32.0  # of one request's body
max_megapixels: 250.0  # of one request's images together
trust: []  # classes of your own that the model may import
trainer:
  device: auto
  precision: fp32  # of the encoder: bf16 or fp16, or auto for the fastest that the device has
  eval_batch_size: null  # the most rows to score at once

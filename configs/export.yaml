defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model; the export is checked on the first rows of data.input, or else on generated ones
out: null  # FILE.onnx, the file to write
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
trust: []  # [PATH,...], the classes of your own that the model may import

defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model; the export is checked on the first rows of data.input, or else on generated ones
out: null  # a folder for a bundle, or FILE.onnx for the graph alone
int8: false  # quantise the bundle's weights, if its quality then holds on the labelled rows of data.val
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
trust: []  # [PATH,...], the classes of your own that the model may import

# Event types in Chinese news sentences. Li et al. (Baidu), 2020.
defaults: [files, _self_]

train: train.csv
test: test.csv
text: content
labels: label
benchmark:
  name: duee
  url: https://raw.githubusercontent.com/percent4/keras_bert_multi_label_cls/a0bf6dd643f72c500d084094ace549df63b04be7/data
  files:  # with their SHA-256
    test.csv: 8862b10e82511ffbee42a6123334a6933edf38840f01ebc796b40bb8cb13dbd6
    train.csv: b2a1f3df8b9b50ebd00fa6b64e97424a024a9716e8715d93cc0ffd83a9a9335d

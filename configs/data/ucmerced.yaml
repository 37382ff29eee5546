# Land cover in aerial images. Yang and Newsam, 2010; labels by Chaudhuri et al.; splits by Dimitrovski et al., 2023.
defaults: [files, _self_]

train: splits/ucmercedmultilabel_train.csv
val: splits/ucmercedmultilabel_val.csv
test: splits/ucmercedmultilabel_test.csv
image: 'IMAGE\LABEL'
labels: "*"
benchmark:
  name: ucmerced
  files:
    splits/ucmercedmultilabel_train.csv: null
    splits/ucmercedmultilabel_val.csv: null
    splits/ucmercedmultilabel_test.csv: null

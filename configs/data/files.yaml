# Your own files; docs/data.md has an example of each format.
train: null  # FILE, [FILE,...], a glob or a folder; null: the built-in demo
val: null  # null: held out of the training file
test: null
split: null  # COL that says train, val or test for each row of data.train
train_labels: null  # FILE with the labels, joined on the id
val_labels: null
test_labels: null
input: null  # rows to predict on, or to pick from for labelling
answers: null  # [FILE,...] from mlx suggest or mlx audit, filled in
pool: null  # [FILE,...] that the answered rows were picked from; those rows join training
root: null  # the folder of the images, or of a named benchmark

# Columns. Any of text, image and features can be given together; without text or image, the table is features.
text: null  # COL or [COL,...]
image: null  # COL of paths, or in Parquet of embedded files
features: null  # [COL,...], or '*' for every column that has no other role
id: null  # null: a column called id, else the image's path, else the row number from 0
labels: null  # COL of label lists, or [COL,...] of 0/1, where * is a wildcard; null: a column called labels
group: null  # rows that share this column's value stay together in a split
categorical: null  # [COL,...]: categories, even if they look like numbers
lists: null  # [COL,...]: lists of names, even if they do not look it
ignore: null  # [COL,...]

# Labels.
label_names: null  # a file with one name a line, for integer ids from 0, for vectors, or to keep names whole
label_separator: null  # null: whichever of , ; | the column uses
long: null  # true: a line for each item and label
label_value: null  # COL with the value of each such line; a pair without a line is then unknown
minus_one: null  # what -1 means: positive, negative or unknown
zero: null  # the same for 0; null: negative, but unknown where minus_one=negative
blank: null  # the same for a blank; null: unknown in a label's own column, and no labels in a list
hide_labels: 0.0  # the share of training labels to make unknown, for studies of missing labels

# Files. null is the usual choice, or for a saved model what it was trained with.
format: null  # csv, jsonl, json, parquet, xlsx, arff, mat, libsvm, fasttext, celeba, voc or folders; null: by extension
encoding: null  # null: UTF-8
separator: null  # a character, or tab
decimal: null  # . or ,
day_first: null  # true: 01/02/2024 is in February
header: null  # false: the columns are named 0, 1, 2, ...
quoting: null  # false: quotes are ordinary characters
sheet: null
unreadable: null  # what to do about a broken image: fail or skip

benchmark: null  # set by data=NAME

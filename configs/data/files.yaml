# Files. Each may also be [FILE,...], a glob or a folder; docs/data.md has an example of each format.
train: null  # the training rows; null: the built-in demo
val: null  # the validation rows; null: they are held out of the training rows
test: null  # the test rows, which are only measured
input: null  # the rows to predict on, to complete, to audit, or to pick from for labelling
split: null  # a column that says train, val or test for each row
train_labels: null  # a file with the labels of the training rows, joined on the id
val_labels: null  # the same for the validation rows
test_labels: null  # the same for the test rows
answers: null  # [FILE,...] from mlx suggest or mlx audit, with the answers filled in
pool: null  # [FILE,...] of unlabelled rows, which are learned from; those that data.answers labels join training
pool_labels: null  # [FILE,...] from mlx label, whose model-labelled rows of the pool train and are never held out
root: null  # the folder of the images or series, or of a named benchmark

# Columns. Any of text, image, series and features can be given together; without them, the table is features.
text: null  # the column of text, or [COL,...]
image: null  # the column of image paths, or in Parquet of embedded files
series: null  # the column of time series, as files or nested lists; or one FILE.npy or .npz of rows x channels x steps
bag: null  # lines that share this column's value are one bag of instances; or a column that holds a list of instances
time: null  # with data.bag, the column of times, which makes each bag a time series
rate: null  # the steps a second of series whose files do not state it; those that do are resampled to it
channels_last: null  # true: an array is steps by channels; null: told from its shape
features: null  # [COL,...], or '*' for every column that has no other role
id: null  # the column of row ids; null: one called id, else the image's path, else the row's number from 0
labels: null  # the column of label lists, or [COL,...] of 0/1 or of names, where * is a wildcard; null: a column called labels
group: null  # rows that share this column's value stay in one fold, or none; null: a column of ids that repeat
date: null  # the column that makes the folds blocks of time, or none; null: the table's only column of dates
categorical: null  # [COL,...] to read as categories, even if they look like numbers
lists: null  # [COL,...] to read as lists of names, even if they do not look it
given: null  # for predict and complete, the column of labels that are already known: a list of them, or {name: 0 or 1}
ignore: null  # [COL,...] to leave out

# Labels.
hierarchy: null  # a table, JSON, YAML, OBO or SKOS file of parents and children, or the separator in names like grain/wheat
descriptions: null  # a text for each label, as JSON, YAML or a table of label and description
label_map: null  # {old: new, ...} or a file of them, for labels that were renamed or merged; null as the new name retires one
new_labels: null  # [NAME,...] that are unknown in the files without a row of them; []: no file's labels need explaining
label_names: null  # a file of names, or of ids and names: for label ids, for vectors, or to keep names whole
label_separator: null  # what stands between two names, such as '\n'; null: whichever of , ; | and a line break is used
long: null  # true: the table has a line for each item and label; false: each line is a row, even if its id repeats
label_value: null  # the column with the value of each such line; a pair without a line is then unknown
minus_one: null  # what -1 means in a label's column; null: negative, unless the column also has 0
zero: null  # the same for 0; null: negative, but unknown where minus_one=negative
blank: null  # the same for a blank; null: unknown in a label's own column, and no labels in a list
hide_labels: 0.0  # the share of training labels to make unknown, for studies of missing labels

# Formats. null is the usual choice, or for a saved model what it was trained with.
format: null  # one of those in docs/data.md, such as csv, jsonl, libsvm, voc, yolo or cvat; null: by extension
encoding: null  # the text encoding, such as cp1252; null: UTF-8
separator: null  # the character between a CSV file's cells, or the word tab
decimal: null  # the decimal mark
day_first: null  # true: 01/02/2024 is in February
header: null  # false: the file has no header, and its columns are named 0, 1, 2, ...
quoting: null  # false: quotes are ordinary characters; true: they enclose cells, even ones that look like further rows
sheet: null  # the sheet of an xlsx file, or '*' for all that have the first one's columns
unreadable: null  # what to do about a broken image; null: fail

benchmark: null  # set by data=NAME

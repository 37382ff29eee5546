# Genres of films. Read, 2010.
defaults: [files, _self_]

train: Imdb.arff.bz2
benchmark:
  name: meka-imdb
  url: https://raw.githubusercontent.com/Waikato/meka/f9ffe231e06ebaa75b4a95c5cdeb737419731621/src/main/data
  files:  # with their SHA-256
    Imdb.arff.bz2: edc1eb0acbcd3d5864eb61f1ef9c13bd21fc098fb68412434ca06c07a10e1122

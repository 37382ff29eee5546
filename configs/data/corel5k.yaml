# Keywords of photographs. Duygulu, Barnard, de Freitas and Forsyth, 2002.
defaults: [files, _self_]

train: Corel5k-train-sparse.arff
test: Corel5k-test-sparse.arff
benchmark:
  name: corel5k
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/corel5k
  files:  # with their SHA-256
    Corel5k-test-sparse.arff: e8f8e9cd052c43ba7bdfdf99d242f461fc8c2a03163466d921e576887b51d8a7
    Corel5k-train-sparse.arff: 19eb253c447144bea74ffa86b4731a56022addae2ba7d0aab72ad07fdc02e9b3
    Corel5k.xml: 54ef6a6ccb7ca9b77524052b34b306d5d501661a5609b9d1cc7085b2b597679d

# Topics of newswire, ModApte split, as JSON Lines. Reuters Ltd. and Carnegie Group; David D. Lewis. Research only.
defaults: [files, _self_]

train: train.jsonl
test: test.jsonl
text: text
benchmark:
  name: reuters21578
  files:
    train.jsonl: null
    test.jsonl: null

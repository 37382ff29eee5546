# Topics of blog posts. Read, 2010.
defaults: [files, _self_]

train: llog.arff
benchmark:
  name: langlog
  url: https://raw.githubusercontent.com/lehneres/edu.uni-tuebingen/c3276a50e69e076dc9e1dd41632c898fe10987de/data
  files:  # with their SHA-256
    llog.arff: 9c6901d26eda4a704910a4894d83bbc4e2f801b963500a6b8c86bf5b1645c5af
    llog.xml: 521aedcaed2f0313d24c708d804ed6dfccdedeb759abae00a792a701838a42ca

# COCOA: each label coupled with others in three-class problems.
_target_: mlx.heads.cocoa.Cocoa
partners: 10  # the number of other labels that each label is paired with
balance: sqrt  # how a pair's three classes are evened out; undersample is the paper's way
binary_learner: false  # add a two-class learner for each label alone, as in the 2015 paper
aggregation: mean  # frequency weights each pair by how many positives its partner has
pairing: random  # cooccurring takes the partners that share the most rows with the label

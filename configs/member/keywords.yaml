# A linear SVM that puts each label's weight on the few features that correlate with it.
_target_: mlx.members.linear.keywords.KeywordMember
cost: 0.1  # the SVM's C
name_weight: null  # for TF-IDF, how strongly a label's weights are drawn toward the words of its name; null: 2 with descriptions, else 0
inputs: null  # with several inputs, the names of those to use; null: all

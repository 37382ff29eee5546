# A linear SVM for each label. Plain training adds it for sparse inputs, unless encoder.skip_path=false.
_target_: mlx.members.linear.LinearMember
cost: null  # the SVM's C; null: what suits the encoder
name_weight: null  # for TF-IDF, how strongly a label's weights are drawn toward the words of its name; null: 2 with descriptions, else 0
inputs: null  # with several inputs, the names of those to use; null: all

# A linear SVM for each label, on sparse inputs. encoder.skip_path=false leaves it out.
_target_: mlx.members.linear.LinearMember

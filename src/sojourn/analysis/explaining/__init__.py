"""From a policy to a small decision tree that does about as well.

visits -> examples -> fitting -> tree -> code -> search, which plays the code and visits again
"""

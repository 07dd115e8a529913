"""How wrong is variational Bayes on this linear regression?"""

"""Each fault strikes a commit, is mended, and returns once the struck partition goes on."""

"""Safety by plans that end in a verified invariant set, with no grid."""

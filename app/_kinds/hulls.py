"""The certificate of a linear plant's invariant polyhedron."""

from feasym._kinds import Kind

KINDS = {"HullCertificate": Kind("solvers.proofs.checker.claims:HullCertificate")}

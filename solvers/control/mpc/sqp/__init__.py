"""The MPC of any other problem: CasADi builds and differentiates each stage, and compiled loops solve with it."""

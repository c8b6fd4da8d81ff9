"""Solutions of the HJB equation, and logs."""

from feasym._kinds import Kind

KINDS = {
    "HjbSolution": Kind("solvers.hjb.result:HjbSolution", "_plot.hjb:draw", export="solvers.hjb.result:exported"),
    "HjbDiagnostics": Kind("solvers.hjb.result:Diagnostics"),
    "HjbHistory": Kind("solvers.hjb.result:History"),
    "HjbReading": Kind("solvers.hjb.result:Reading"),
    "HjbRuns": Kind("solvers.hjb.result:Runs"),
    "HjbTrial": Kind("solvers.hjb.result:Trial"),
    "Log": Kind("solvers.hjb.data:Log", "_plot.hjb:draw_log", "_logs:log_columns"),
    "Setpoint": Kind("solvers.core.setpoint:Setpoint"),
}

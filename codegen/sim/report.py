"""Another name for `codegen.report`, by which programs and pickles know the class."""

from hcl.codegen.report import Report
from hcl.codegen.reporting.saved import REPORT_VERSION

__all__ = ["REPORT_VERSION", "Report"]

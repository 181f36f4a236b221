"""Everything that meets the outside: inputs, the study and its plan, the report and the command."""

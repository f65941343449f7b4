"""Tables and figures that show every point of a study, where a comparison shows only the selected one."""

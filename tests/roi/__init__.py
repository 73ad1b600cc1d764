"""ROIAlign, its multilevel form, and ROIPool."""

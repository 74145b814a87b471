import vitswin_mm  # noqa: F401 (mmdet and mmseg import on mmcv-lite only after this)

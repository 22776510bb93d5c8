"""How `--help` groups a command's options, and the example that ends it."""

_GROUPS = {
    "Task": "source target tasks benchmark target_classes split_seed split_seeds unlabelled open_set root",
    "Method": "method methods backbone weights tune steps overrides recipe from_run seed seeds trials",
    "Machine": "device workers slurm sbatch",
    "Output": "runs out json log force dry_run sort_into",
}
PANELS = {option: panel for panel, options in _GROUPS.items() for option in options.split()}
EXAMPLES = {
    "download": "office31",
    "split": "--source ./catalogue --target ./shop_photos",
    "train": "--method san --source amazon --target webcam",
    "evaluate": "RUN --on dslr",
    "predict": "RUN ./more_photos --sort-into ./sorted",
    "features": "./photos --out photos.npz",
    "sweep": "office31 --methods source-only,san --seeds 0,1,2",
    "report": "--out table.tex",
    "runs": "--methods san",
    "list": "san",
    "cache": "--clear",
    "demo": "--steps 100",
}

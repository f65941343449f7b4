"""File formats that are not read, and how to convert each."""

from pathlib import Path

from osr_bench.errors import InputError

_TO_CSV = 'Convert it with pandas.{}.to_csv("data.csv", index=False).'
_TO_NPZ = 'Convert it with numpy.savez("data.npz", **{}).'
_CONVERSIONS = {
    ".json": ("JSON", "Write its samples as rows of a CSV file, with json.load and csv.writer."),
    ".jsonl .ndjson": ("JSON Lines", _TO_CSV.format("read_json(path, lines=True)")),
    ".parquet": ("Parquet", _TO_CSV.format("read_parquet(path)")),
    ".arrow": ("Arrow", 'Convert it with datasets.Dataset.from_file(path).to_csv("data.csv").'),
    ".feather": ("Feather", _TO_CSV.format("read_feather(path)")),
    ".xls .xlsx .ods .numbers": ("spreadsheet", "Save it as CSV in the UTF-8 encoding."),
    ".pt .pth": ("torch.save", _TO_NPZ.format("torch.load(path, map_location='cpu')")),
    ".safetensors": ("safetensors", _TO_NPZ.format("safetensors.numpy.load_file(path)")),
    ".h5 .hdf5": ("HDF5", _TO_NPZ.format("h5py.File(path)")),
    ".mat": ("MATLAB", _TO_NPZ.format("scipy.io.loadmat(path)")),
    ".npy": ("single-array .npy", "Write all arrays into one file with numpy.savez."),
    ".pkl .pickle": ("pickle", "Load it yourself, and write arrays with numpy.savez or rows as CSV."),
    ".zip .tar .tgz .gz .bz2 .xz .7z .rar": ("archive", "Extract it first."),
}


def check_supported_suffix(path: Path, suffix: str | None = None) -> None:
    """Raise `InputError` if the suffix of `path`, or `suffix` if given, denotes an unsupported format."""
    for suffixes, (name, conversion) in _CONVERSIONS.items():
        if (suffix or path.suffix.lower()) in suffixes.split():
            raise InputError(f"{path} is in the {name} format, which is not supported. {conversion}")

"""Converts a model on the Hugging Face Hub for llama.cpp, with llama.cpp's own converter.

python scripts/make_gguf.py HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from servers import peer


def make_gguf(name, precision="q8_0"):
    """Return the path of the model's GGUF file, which is written on first use."""
    home = peer("llamacpp").parents[1]
    path = home / f"{Path(name).name}-{precision}.gguf"
    if not path.exists():
        folder = snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
        converter, partial = home / "source" / "convert_hf_to_gguf.py", path.with_suffix(".part")
        options = ["--outtype", precision, "--outfile", partial]
        environment = os.environ | {"PYTHONPATH": str(home / "packages")}
        subprocess.run([sys.executable, converter, folder, *options], check=True, env=environment)
        partial.rename(path)
    return path


if __name__ == "__main__":
    print(make_gguf(*sys.argv[1:]))

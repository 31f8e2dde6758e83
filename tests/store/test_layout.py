import subprocess
import sys


def test_layout_imports_neither_pydantic_nor_numpy():
    script = "import sys, midface.store.layout; assert not {'pydantic', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

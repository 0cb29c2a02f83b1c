"""A contender's process."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

from benchmarks import files, peers
from benchmarks.bench import serve
from benchmarks.quantized import decoders, language_models, onnx_models
from benchmarks.quantized.language_models import FRIT, GENAI
from benchmarks.worker import median_ms

PROMPT, STEPS = 128, 16
# Its two ways to attend are each the faster in some case.
LLAMA_CPP_FLASH = "llama_cpp_flash"


def _ms(run: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    run(*arguments)
    return 1e3 * (time.perf_counter() - start)


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


class Worker:
    def __init__(self, contender: str, threads: int) -> None:
        self.contender, self.threads = contender, threads

    def write_decoder(self, name: str, width: str, path: str) -> None:
        language_models.write(name, width, self.contender, Path(path))

    def load_decoder(self, name: str, path: str) -> None:
        self.decoder: Any
        if self.contender == FRIT:
            self.decoder = decoders.Frit(name, Path(path), self.threads)
        elif self.contender == GENAI:
            self.decoder = decoders.GenAi(Path(path), self.threads)
        else:
            self.decoder = decoders.LlamaCpp(
                Path(path), self.threads, self.contender == LLAMA_CPP_FLASH
            )
        self.tokens = language_models.passages(1, decoders.CAPACITY)[0].tolist()

    def fill_cache(self, length: int) -> None:
        self.cached = length
        self.decoder.rewind(0)
        self.decoder.feed(self.tokens[: length + 1])

    def time_decoder(self) -> dict[str, float]:
        """Milliseconds for each token."""
        decoder, start, end = self.decoder, self.cached, self.cached + PROMPT
        decoder.rewind(start)
        times = {"prefill": _ms(decoder.feed, self.tokens[start:end]) / PROMPT}
        steps = [_ms(decoder.feed, [token]) for token in self.tokens[end : end + STEPS]]
        times["decode"] = statistics.median(steps)
        if self.contender == FRIT:
            decoder.rewind(end)
            times["generate"] = _ms(decoder.generate, self.tokens[: end + 1], 2 * STEPS) / (
                2 * STEPS
            )
        return times

    def divergence(self) -> float:
        """The mean KL divergence of the next token's distribution from the f32 model's."""
        model, means = language_models.load(language_models.SMALL), []
        for passage in language_models.passages(8, 256):
            exact = model(passage[None]).logits[0].log_softmax(-1)
            ours = self.decoder.logits(passage.tolist()).log_softmax(-1)
            means.append(float((exact.exp() * (exact - ours)).sum(-1).mean()))
        return statistics.mean(means)

    def export(self, width: str) -> None:
        from frit._generation.exporting import Exporter

        self.width, self.model = width, language_models.load(language_models.SMALL)
        cache_dtype = torch.float32 if width == "f32" else torch.float16
        self.programs = Exporter(self.model, cache_dtype).export()

    def time_compiling(self) -> dict[str, float]:
        """From the exported programs to the first token's logits, with an empty kernel cache."""
        import frit.transformers

        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, start = _megabytes("VmRSS"), time.perf_counter()
        options = frit._options.Options(threads=self.threads, kernel_cache=False)
        options = options.with_quantization(None if self.width == "f32" else self.width, (), None)
        fast = frit.transformers._compile_exported(self.programs, self.model, options)
        fast(torch.tensor([[1]]))
        return {"seconds": time.perf_counter() - start, "megabytes": _megabytes("VmHWM") - before}

    def write_onnx(self, name: str, folder: str) -> None:
        onnx_models.write(name, Path(folder))

    def load_onnx(self, folder: str) -> float:
        """Returns the first output's distance from the f32 model's, relative to that one's norm."""
        path, stacked = Path(folder, files.ONNX_MODEL), load_file(Path(folder, files.INPUTS))
        cases = [{name: x[i] for name, x in stacked.items()} for i in range(onnx_models.CASES)]
        run = (
            _frit_runner(path, self.threads)
            if self.contender == FRIT
            else getattr(peers, f"{self.contender}_loader")(self.threads)(path)
        )
        self.run = lambda: run(cases[0])
        ours = np.stack([np.array(run(case)[0]) for case in cases])
        exact = load_file(Path(folder, files.EXPECTED))["first"]
        return float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))

    def time_onnx(self) -> dict[str, float]:
        return {"run": median_ms(self.run, 0.4)}


def _frit_runner(path: Path, threads: int) -> peers.Runner:
    import frit

    model = frit.compile(path, threads=threads)

    def run(inputs: dict[str, Any]) -> Any:
        outputs = model(**inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return run


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    serve(Worker(sys.argv[1], int(sys.argv[2])))

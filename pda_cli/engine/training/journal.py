"""What a run writes while it trains: metrics, evaluations, checkpoints, and at the end its result."""

import json
import os
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.engine.checkpoints import read_tensors, save_tensors
from pda_cli.engine.feeding.features import features_of
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.labelling import judge
from pda_cli.engine.labelling.review import review_page
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training import criteria
from pda_cli.engine.training.board import Board
from pda_cli.engine.training.loop import JUDGE, Trainer
from pda_cli.files import file_digest, write_json, write_text
from pda_cli.methods.losses import entropy
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.runs import folder as files
from pda_cli.runs.scoring import Predictions, label_indices
from pda_cli.runs.selection import one_shot_accuracy

EMBEDDING_SAMPLE = 400  # images of each domain


class Journal:
    def __init__(self, folder: Path, plan: Plan, trainer: Trainer, board: bool = False) -> None:
        self.folder, self.plan, self.trainer = folder, plan, trainer
        self.classes: list[str] = plan.record.source_classes
        self.metrics = folder / files.METRICS
        self.n_source = len(plan.readable_source.paths)  # the inputs hold these, then the target, then the holdout
        self.began = time.monotonic()
        self._resume()
        self.board = Board(folder) if board else None

    def _resume(self) -> None:
        """Go back to the last checkpoint, and drop whatever was logged after it."""
        length = 0
        if (self.folder / files.CHECKPOINT).exists():
            tensors, notes = read_tensors(self.folder / files.CHECKPOINT)
            state: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in tensors.items():
                part, _, name = key.partition(".")
                state[part][name] = tensor
            self.trainer.restore(state, int(notes["done"]))
            self.began, length = self.began - float(notes["seconds"]), int(notes["metrics_bytes"])
        if self.plan.device.rank == 0:
            with self.metrics.open("ab") as file:
                if file.tell() < length:
                    raise files.DamagedRunError(self.folder, f"{files.METRICS} is cut short")
                file.truncate(length)

    def close(self) -> None:
        if self.board:
            self.board.close()

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def log(self, kind: str, values: dict[str, Any]) -> None:
        self._append({"step": self.trainer.done, kind: values})

    def _append(self, line: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        if self.board:
            self.board.add(line)

    def skip_to(self, step: int, metrics: str, seconds: float) -> None:
        """Take another run's record of the steps so far as this one's."""
        for line in map(json.loads, metrics.splitlines()):
            if line["step"] > self.trainer.done:
                self._append(line)
        self.trainer.restore({"method": self.trainer.method.state_dict()}, step)
        self.began = time.monotonic() - seconds

    def checkpoint(self) -> None:
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            notes = {"done": str(self.trainer.done), "metrics_bytes": str(file.tell()), "seconds": str(self.seconds())}
        parts = self.trainer.state().items()
        tensors = {f"{part}.{name}": tensor for part, state in parts for name, tensor in state.items()}
        save_tensors(self.folder / files.CHECKPOINT, tensors, notes)

    def evaluate(self) -> None:
        embedding, logits = self._run(self.n_source, self.plan.problem.n_target)
        self._score(judge.unjudged(logits, self.classes, self.plan.target), embedding, logits)

    def _score(self, predictions: Predictions, embedding: Tensor, logits: Tensor) -> None:
        probabilities = logits.softmax(1)
        weights = self.trainer.method.class_weights()
        weights = probabilities.mean(0) if weights is None else weights.detach()
        arrays: dict[str, Any] = {
            "predicted": predictions.predicted.astype(np.int32),
            "confidence": predictions.confidence,
            "class_weights": (weights / weights.mean().clamp_min(1e-12)).cpu().numpy(),
        }
        if predictions.strangeness is not None:
            arrays |= {"strangeness": predictions.strangeness, "unadapted": predictions.unadapted}
        files.write_arrays(self.folder / files.evaluation_file(self.trainer.done), arrays)
        scores = {
            "accuracy": predictions.accuracy(),
            "class_mean": predictions.class_mean(),
            "entropy": entropy(logits).mean().item(),
            "snd": criteria.snd(probabilities),
            "one_shot": one_shot_accuracy(predictions.labels, predictions.predicted),
            "source_fit": self._source_fit(),
        }
        scores |= {name: value for name, value in predictions.open_set_scores().items() if value is not None}
        self.log("evaluation", scores | self._holdout_scores(embedding))

    def _run(self, start: int, count: int) -> list[Tensor]:
        network = self.trainer.method.scored_network()
        return run_network(network, self.trainer.inputs, range(start, start + count), "embedding", "logits")

    def _source_fit(self) -> float | None:
        if not (count := min(self.n_source, criteria.FIT_ROWS)):
            return None
        return criteria.source_fit(self._run(0, count)[1], self.trainer.domains.source_labels[:count])

    def _holdout_scores(self, target: Tensor) -> dict[str, float]:
        problem, holdout = self.plan.problem, self.plan.holdout
        if not holdout.paths:
            return {}
        embedding, logits = self._run(problem.n_source + problem.n_target, len(holdout.paths))
        errors = (logits.argmax(1).cpu().numpy() != label_indices(holdout.labels, self.classes)).astype(float)
        source = self._run(0, min(problem.n_source, criteria.MOST_ROWS))[0]
        risk = criteria.dev_risk(criteria.density_ratio(source, target, embedding), errors)
        return {"source_accuracy": float(100 * (1 - errors.mean())), "dev": risk}

    def _judge(self, target: Tensor) -> SieveHead:
        earlier = self.plan.earlier
        found = judge.saved_judge(earlier) if earlier and not self.n_source else self._fit_judge(target)
        save_tensors(self.folder / files.JUDGE, found.state_dict())
        return found

    def _fit_judge(self, target: Tensor) -> SieveHead:
        plan, rows = self.plan, self.plan.source.first_of_each_class(judge.SOURCE_IMAGES_A_CLASS)
        if plan.problem.frozen:
            source = features_of(plan.backbone, plan.device, plan.source.take(rows))
        else:
            source = run_network(self.trainer.method.scored_network(), self.trainer.inputs, rows, "features")[0].cpu()
        target = target[: judge.TARGET_IMAGES]
        domains, fitted = self.trainer.domains, judge.blank_judge(plan.record, len(target))
        # Fine-tuning moves the features away from where the names were embedded.
        names = domains.names if plan.problem.frozen else None
        plan.device.seed(plan.record.seed, JUDGE)
        fitted.fit(source, domains.source_labels.cpu()[rows], target, names)
        return fitted

    def finish(self) -> None:
        """The result is written last: a folder that has one is whole."""
        plan, network = self.plan, self.trainer.method.scored_network()
        rows = range(self.n_source, self.n_source + plan.problem.n_target)
        raw = partial(features_of, plan.backbone, plan.device, plan.target)  # the inputs were standardised in place
        predictions, target, logits = judge.answer(
            network, self.trainer.inputs, rows, plan.target, self.classes, raw, self._judge
        )
        self._score(predictions, target, logits)
        seconds = self.seconds()
        source = self._run(0, min(self.n_source, EMBEDDING_SAMPLE))[0] if self.n_source else target[:0]
        # The first images in digest order are a fair sample, and their labels are the first in the image list.
        sample = {"source": source, "target": target[:EMBEDDING_SAMPLE]}
        half = torch.finfo(torch.float16).max
        files.write_arrays(
            self.folder / files.EMBEDDINGS,
            {name: rows.clamp(-half, half).half().cpu().numpy() for name, rows in sample.items()},
        )
        save_tensors(self.folder / files.MODEL, network.state_dict())
        write_text(self.folder / files.PREDICTIONS, predictions.csv())
        if plan.record.benchmark not in BENCHMARKS and not plan.record.from_features:
            write_text(
                self.folder / files.REVIEW, review_page(plan.record, plan.readable_source, plan.target, predictions)
            )
        lines = map(json.loads, self.metrics.read_bytes().splitlines())
        evaluations = [{"step": line["step"], **line["evaluation"]} for line in lines if "evaluation" in line]
        kept = [self.folder / name for name in (files.MODEL, files.JUDGE, files.PREDICTIONS)]
        digests = {path.name: file_digest(path) for path in kept if path.exists()}
        result = {"seconds": round(seconds, 3), "evaluations": evaluations, "digests": digests}
        write_json(self.folder / files.RESULT, result)
        (self.folder / files.CHECKPOINT).unlink(missing_ok=True)

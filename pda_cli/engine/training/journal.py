"""What a run writes while it trains: metrics, evaluations, checkpoints, and at the end its result."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pda_cli.data.catalogue import CUSTOM
from pda_cli.engine.checkpoints import load_tensors, save_tensors
from pda_cli.engine.feeding.features import load_features
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.labelling import judge
from pda_cli.engine.labelling.review import review_page
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training import criteria
from pda_cli.engine.training.loop import JUDGE, Trainer
from pda_cli.files import write_json, write_text
from pda_cli.methods.losses import entropy
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.runs import folder as files
from pda_cli.runs.scoring import Predictions, label_indices

EMBEDDING_SAMPLE = 400  # images of each domain


class Journal:
    def __init__(self, folder: Path, plan: Plan, trainer: Trainer) -> None:
        self.folder, self.plan, self.trainer = folder, plan, trainer
        self.classes: list[str] = plan.record.source_classes
        self.metrics = folder / files.METRICS
        self.earlier_seconds = 0.0

    def resume(self) -> None:
        """Go back to the last checkpoint, and drop whatever was logged after it."""
        notes = {"done": 0, "metrics_bytes": 0, "milliseconds": 0}
        if (self.folder / files.CHECKPOINT).exists():
            notes = load_tensors(self.folder / files.CHECKPOINT, self.trainer.state())
        self.trainer.done, self.earlier_seconds = notes["done"], notes["milliseconds"] / 1000
        if self.plan.device.rank == 0:
            with self.metrics.open("ab") as file:
                if file.tell() < notes["metrics_bytes"]:
                    raise files.DamagedRunError(self.folder, f"{files.METRICS} is cut short")
                file.truncate(notes["metrics_bytes"])

    def log(self, kind: str, values: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": self.trainer.done, kind: values}) + "\n")

    def checkpoint(self, seconds: float) -> None:
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            notes = {"done": self.trainer.done, "metrics_bytes": file.tell()}
        notes["milliseconds"] = round(1000 * (self.earlier_seconds + seconds))
        save_tensors(self.folder / files.CHECKPOINT, self.trainer.state(), notes)

    def evaluate(self) -> None:
        embedding, logits = self.trainer.domains.target("embedding", "logits")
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
        }
        scores |= {name: value for name, value in predictions.open_set_scores().items() if value is not None}
        self.log("evaluation", scores | self._holdout_scores(embedding))

    def _run(self, start: int, count: int) -> list[Tensor]:
        return run_network(
            self.trainer.method.network, self.trainer.inputs, range(start, start + count), "embedding", "logits"
        )

    def _holdout_scores(self, target: Tensor) -> dict[str, float]:
        problem, holdout = self.plan.problem, self.plan.holdout
        if not holdout.paths:
            return {}
        embedding, logits = self._run(problem.n_source + problem.n_target, len(holdout.paths))
        errors = (logits.argmax(1).cpu().numpy() != label_indices(holdout.labels, self.classes)).astype(float)
        source = self._run(0, min(problem.n_source, criteria.MOST_ROWS))[0]
        risk = criteria.dev_risk(criteria.density_ratio(source, target, embedding), errors)
        return {"source_accuracy": float(100 * (1 - errors.mean())), "dev": risk}

    def _fit_judge(self, target: Tensor) -> SieveHead:
        plan, rows = self.plan, self.plan.source.first_of_each_class(judge.SOURCE_IMAGES_A_CLASS)
        if plan.problem.frozen:
            sample = plan.source.take(rows)
            source = load_features(plan.backbone, plan.device, sample.paths, sample.digests)
        else:
            source = run_network(self.trainer.method.network, self.trainer.inputs, rows, "features")[0].cpu()
        domains, fitted = self.trainer.domains, judge.blank_judge(plan.record)
        # Fine-tuning moves the features away from where the names were embedded.
        names = domains.names if plan.problem.frozen else None
        plan.device.seed(plan.record.seed, JUDGE)
        fitted.fit(source, domains.source_labels.cpu()[rows], target[: judge.TARGET_IMAGES], names)
        save_tensors(self.folder / files.JUDGE, fitted.state_dict())
        return fitted

    def _last_evaluation(self) -> tuple[Predictions, Tensor]:
        plan, network = self.plan, self.trainer.method.network
        rows = range(plan.problem.n_source, plan.problem.n_source + plan.problem.n_target)
        embedding, logits, features = judge.look(
            plan.record, network, self.trainer.inputs, rows, plan.target, plan.device
        )
        predictions = judge.unjudged(logits, self.classes, plan.target)
        if isinstance(network.head, SieveHead):
            predictions = judge.judged(predictions, network.head, features, logits)
        else:
            predictions = judge.judged(predictions, self._fit_judge(features), features, None)
        self._score(predictions, embedding, logits)
        return predictions, embedding

    def finish(self, seconds: float) -> None:
        """The result is written last: a folder that has one is whole."""
        began, plan = time.monotonic(), self.plan
        predictions, target = self._last_evaluation()
        seconds += time.monotonic() - began
        source = self._run(0, min(self.plan.problem.n_source, EMBEDDING_SAMPLE))[0]
        # The first images in digest order are a fair sample, and their labels are the first in the image list.
        sample = {"source": source, "target": target[:EMBEDDING_SAMPLE]}
        half = torch.finfo(torch.float16).max
        files.write_arrays(
            self.folder / files.EMBEDDINGS,
            {name: rows.clamp(-half, half).half().cpu().numpy() for name, rows in sample.items()},
        )
        save_tensors(self.folder / files.MODEL, self.trainer.method.network.state_dict())
        write_text(self.folder / files.PREDICTIONS, predictions.csv())
        if plan.record.benchmark == CUSTOM:
            write_text(self.folder / files.REVIEW, review_page(plan.record, plan.source, plan.target, predictions))
        lines = map(json.loads, self.metrics.read_bytes().splitlines())
        evaluations = [{"step": line["step"], **line["evaluation"]} for line in lines if "evaluation" in line]
        write_json(
            self.folder / files.RESULT,
            {"seconds": round(self.earlier_seconds + seconds, 3), "evaluations": evaluations},
        )
        (self.folder / files.CHECKPOINT).unlink(missing_ok=True)

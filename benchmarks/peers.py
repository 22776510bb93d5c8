"""The other side: pytorch-adapt, and plain PyTorch where no library has the method. All float32, on equal cores."""

import copy
import itertools
import time

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.common import seconds_each, wait
from pda_cli.data.pixels import cores
from pda_cli.engine.device import threads
from pda_cli.engine.feeding.features import load_features
from pda_cli.methods.losses import entropy, reverse_gradient
from pda_cli.models import backbones


class Files(Dataset):
    def __init__(self, paths, size=224, train=True):
        crop = (
            [transforms.RandomCrop(size), transforms.RandomHorizontalFlip()] if train else [transforms.CenterCrop(size)]
        )
        tensor = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        self.paths = paths
        self.transform = transforms.Compose([transforms.Resize([size * 8 // 7] * 2), *crop, *tensor])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


class Pairs(Dataset):
    """The rows that pytorch-adapt's hooks read."""

    def __init__(self, source, labels, target):
        self.source, self.labels, self.target = source, labels, target

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        images = {"src_imgs": self.source[index], "target_imgs": self.target[index % len(self.target)]}
        return images | {"src_labels": self.labels[index], "src_domain": 0, "target_domain": 1}


def worker_counts():
    return sorted({0, min(cores(), 16) // 2, min(cores(), 16)} - {1})


def endless(dataset, size, workers, device="cpu"):
    pool = {"num_workers": workers, "persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    loader = DataLoader(dataset, size, shuffle=True, drop_last=True, pin_memory=device != "cpu", **pool)
    while True:
        yield from loader


def discriminator(width, hidden):
    sizes = [width, *hidden]
    layers = [layer for a, b in itertools.pairwise(sizes) for layer in (nn.Linear(a, b), nn.ReLU(), nn.Dropout(0.5))]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], 1), nn.Flatten(0))


def sgd(*modules):
    parameters = [parameter for module in modules for parameter in module.parameters()]
    return torch.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=5e-4, nesterov=True)


def _parts(plan):
    """The same network and rows as the plan's."""
    settings, classes = plan.settings, plan.record.source_classes
    if plan.problem.frozen:
        sides = [
            load_features(plan.backbone, plan.device, side.paths, side.digests) for side in (plan.source, plan.target)
        ]
        body = nn.Dropout(settings.dropout)
    else:
        sides = [Files(side.paths, settings.image_size) for side in (plan.source, plan.target)]
        body = backbones.load(plan.backbone.views[0]).module.train()
    encoder = nn.Sequential(body, nn.Linear(plan.backbone.width, settings.bottleneck))
    data = Pairs(sides[0], [classes.index(label) for label in plan.source.labels], sides[1])
    return (
        encoder.to(plan.device.place),
        nn.Linear(settings.bottleneck, plan.problem.classes).to(plan.device.place),
        data,
    )


def _adapt_step(plan, encoder, classifier):
    from pytorch_adapt import hooks, layers
    from pytorch_adapt.layers.utils import get_kernel_scales

    name, place, classes = plan.record.method, plan.device.place, plan.problem.classes
    models = {"G": encoder, "C": classifier}
    mmd = layers.MMDLoss(get_kernel_scales(-2, 2, 5), mmd_type="quadratic")  # the same five kernels
    if name in ("revgrad", "adda"):
        models["D"] = discriminator(plan.settings.bottleneck, plan.settings.discriminator).to(place)
    if name == "revgrad":
        hook = hooks.DANNHook([sgd(*models.values())])
    elif name == "adda":
        # Its check of the discriminator's accuracy uses a call that torchmetrics has since changed.
        layers.sufficient_accuracy.accuracy = lambda p, labels: ((p > 0.5) == labels).float().mean()
        models["T"] = copy.deepcopy(encoder)
        hook = hooks.ADDAHook(threshold=-1, d_opts=[sgd(models["D"])], g_opts=[sgd(models["T"])])
    elif name == "dan":
        hook = hooks.AlignerPlusCHook([sgd(*models.values())], loss_fn=mmd, softmax=False)
    else:
        residual = nn.Sequential(nn.Linear(classes, classes), nn.ReLU(), nn.Linear(classes, classes))
        models["residual_model"] = layers.PlusResidual(residual).to(place)
        hook = hooks.RTNHook([sgd(*models.values())], aligner_loss_fn=mmd)
        models["feature_combiner"] = layers.RandomizedDotProduct([plan.settings.bottleneck, classes]).to(place)
    return lambda batch: hook(models | batch)


def per_class_loss(modules, features, weights, domains):
    errors = (
        F.binary_cross_entropy_with_logits(module(features), domains, weights[:, k], reduction="sum")
        for k, module in enumerate(modules)
    )
    return sum(errors) / len(features)


def _plain_san_step(plan, encoder, classifier):
    place, settings = plan.device.place, plan.settings
    modules = nn.ModuleList(
        discriminator(settings.bottleneck, settings.discriminator) for _ in range(plan.problem.classes)
    )
    optimiser, mass = sgd(encoder, classifier, modules.to(place)), torch.zeros(plan.problem.classes, device=place)

    def step(batch):
        n = len(batch["src_labels"])
        embedding = encoder(torch.cat([batch["src_imgs"], batch["target_imgs"]]))
        logits = classifier(embedding)
        p = (10 * logits.detach()).softmax(1)
        mass.add_(p[n:].sum(0))
        domains = torch.cat([batch["src_domain"], batch["target_domain"]]).float()
        domain = per_class_loss(modules, reverse_gradient(embedding, 0.5), p * mass / mass.mean(), domains)
        optimiser.zero_grad()
        (F.cross_entropy(logits[:n], batch["src_labels"]) + 0.1 * entropy(logits[n:]).mean() + 0.1 * domain).backward()
        optimiser.step()

    return step


def _stepper(plan, workers):
    encoder, classifier, data = _parts(plan)
    step = (_plain_san_step if plan.record.method == "san" else _adapt_step)(plan, encoder, classifier)
    batches, place = endless(data, plan.settings.batch_size, workers, plan.device.type), plan.device.place
    return lambda: step({key: value.to(place, non_blocking=True) for key, value in next(batches).items()})


def step_seconds(setup, count, workers, *arguments, **settings):
    """The time of a step at the best of the worker counts, and that count."""
    torch.backends.cudnn.benchmark = True
    plan = setup.plan(*arguments, **settings)
    with threads(plan.settings.threads):
        counts = workers or worker_counts()
        return min((seconds_each(_stepper(plan, n), count, warm_up=max(1, count // 4)), n) for n in counts)


def whole_run_seconds(setup, steps, workers, **settings):
    began = time.perf_counter()
    step = _stepper(setup.plan("revgrad", "full", **settings), workers)
    for _ in range(steps):
        step()
    wait()
    return time.perf_counter() - began


def discriminator_seconds(setup, width, hidden, all_weights):
    modules = nn.ModuleList(discriminator(width, hidden) for _ in range(all_weights[0].shape[1])).to(setup.device)
    optimiser, cycle = sgd(modules), itertools.cycle([weights.to(setup.device) for weights in all_weights])
    features = torch.randn(len(all_weights[0]), width, device=setup.device, requires_grad=True)
    domains = (torch.arange(len(features), device=setup.device) % 2).float()

    def step():
        optimiser.zero_grad()
        per_class_loss(modules, features, next(cycle), domains).backward()
        optimiser.step()

    return seconds_each(step, 1, warm_up=2)


def feature_seconds(setup, backbone, paths, workers=None):
    """The time of an image at the best of the worker counts, and that count. Joined backbones share each image."""
    views = setup.plan("source-only", "head", backbone=backbone).backbone.views
    models = [backbones.load(view).module.to(setup.device).eval() for view in views]

    @torch.no_grad()
    def extract(paths, workers):
        pool = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        for images in DataLoader(Files(paths, train=False), 128 if setup.gpu else 16, **pool):
            for model in models:
                model(images.to(setup.device)).cpu()

    extract(paths[:2], 0)
    counts = workers or worker_counts()
    return min((seconds_each(lambda n=n: extract(paths, n), 1, warm_up=0, repeats=1) / len(paths), n) for n in counts)


def input_seconds(setup):
    plan = setup.plan("revgrad", "full")
    files = Files(plan.source.paths + plan.target.paths)
    loaders = (endless(files, 72, workers, setup.device) for workers in worker_counts())
    return (
        min(
            seconds_each(lambda loader=loader: next(loader).to(setup.device), 6 * max(1, cores() // 4), warm_up=4)
            for loader in loaders
        )
        / 72
    )

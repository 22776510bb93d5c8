"""Each method's terms and gradients against a direct float64 transcription of its equations."""

import math

import ot
import pytest
import torch
from helpers import small_batch, small_method

from pda_cli.methods.san import selective_loss
from pda_cli.methods.solvers import transport

RAMP = 2 / (1 + math.exp(-10 * 0.4 / 0.5)) - 1  # at the batch's progress, with a ramp over half the run


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -RAMP * gradient


def softmax(z):
    return z.exp() / z.exp().sum(-1, keepdim=True)


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def ce(z, y, smoothing=0.0):
    return -(1 - smoothing) * softmax(z)[y].log() - smoothing * softmax(z).log().mean()


def h(z):
    return -(softmax(z) * softmax(z).log()).sum()


def bce(probability, is_source):
    return -(probability if is_source else 1 - probability).log().squeeze()


def weighted(weights, values):
    return sum(w * v for w, v in zip(weights, values, strict=True)) / sum(weights)


def mmd(rows, n):
    distance = [[((a - b) ** 2).sum() for b in rows] for a in rows]
    width = mean(d for i, row in enumerate(distance) for j, d in enumerate(row) if i != j).detach()

    def block(these, those):
        pairs = [(i, j) for i in these for j in those if i != j]
        return mean(sum(torch.exp(-distance[i][j] / (2**e * width)) for e in range(-2, 3)) for i, j in pairs)

    source, target = range(n), range(n, len(rows))
    return block(source, source) + block(target, target) - 2 * block(source, target)


def class_discriminator(bank, k, x):
    for layer in bank.hidden:
        x = (x @ layer.weight[k] + layer.bias[k]).relu()
    return (x @ bank.last.weight[k] + bank.last.bias[k]).sigmoid()


def equation_two(bank, f, n, p, c):
    pairs = [(i, k) for i in range(len(f)) for k in range(len(c))]
    return sum(c[k] * p[i, k] * bce(class_discriminator(bank, k, f[i]), i < n) for i, k in pairs) / len(f)


class Case:
    def __init__(self, name, stage="adapt", n_source=8, n_target=8, **settings):
        self.method = small_method(name, **settings)
        self.batch = small_batch(stage, n_source, n_target)
        self.n, self.y = n_source, self.batch.labels
        _, self.f, self.z = self.method.network(self.batch.inputs)

    def source_errors(self, smoothing=0.0):
        return [ce(z, y, smoothing) for z, y in zip(self.z, self.y, strict=False)]

    def entropy(self, z=None):
        return mean(map(h, self.z[self.n :] if z is None else z))

    def domain_errors(self, discriminator=None, f=None):
        rows = Reversal.apply(self.f) if f is None else f
        return [bce((discriminator or self.method.discriminator)(x).sigmoid(), i < self.n) for i, x in enumerate(rows)]

    def weighted_domain(self, weights):
        return mean(w * e for w, e in zip([*weights, *[1] * (len(self.f) - self.n)], self.domain_errors(), strict=True))

    def fixed_classifier(self):
        layer = self.method.network.head.classifier
        weight = layer.weight / layer.weight.norm(dim=1, keepdim=True) * (1 if layer.gain is None else layer.gain)
        return self.f[self.n :] @ weight.detach().T + layer.bias.detach()

    def check(self, tolerance=1e-7, **expected):
        terms = self.method.losses(self.batch)
        assert terms.keys() == expected.keys()
        parameters = [p for p in self.method.parameters() if p.requires_grad]
        for name, term in terms.items():
            torch.testing.assert_close(term, expected[name], rtol=tolerance, atol=1e-9, msg=name)
            ours, theirs = (
                torch.autograd.grad(t, parameters, retain_graph=True, materialize_grads=True)
                for t in (term, expected[name])
            )
            assert any(gradient.any() for gradient in ours), name
            torch.testing.assert_close(ours, theirs, rtol=100 * tolerance, atol=tolerance)


def test_source_only():
    c = Case("source-only", n_target=0)
    c.check(source=mean(c.source_errors()))


def test_revgrad():
    c = Case("revgrad")
    c.check(source=mean(c.source_errors()), domain=mean(c.domain_errors()))


@pytest.mark.parametrize("n_target", [8, 5])
def test_dan(n_target):
    c = Case("dan", n_target=n_target)
    c.check(1e-6, source=mean(c.source_errors()), mmd_embedding=mmd(c.f, 8), mmd_logits=mmd(c.z, 8))


def test_rtn():
    c = Case("rtn")
    first, _, second = c.method.residual
    c.check(
        source=mean(ce(z + second.weight @ (first.weight @ z).relu(), y) for z, y in zip(c.z, c.y, strict=False)),
        entropy=0.1 * RAMP * c.entropy(),
        mmd=mmd([torch.outer(f, z) for f, z in zip(c.f, c.z, strict=True)], 8),
    )
    assert c.f.min() == 0  # the bottleneck is read after a ReLU


def test_adda():
    c = Case("adda")
    with torch.no_grad():
        c.method.source_network.head.encoder[1].weight.mul_(0.5)
    source = c.method.source_network(c.batch.inputs[:8]).embedding
    judge = small_method("adda").discriminator  # the same weights, outside the graph
    c.check(
        discriminator=mean(c.domain_errors(f=torch.cat([source, c.f[8:]]).detach())),
        encoder=0.1 * mean(bce(judge(f).sigmoid(), True) for f in c.f[8:]),
    )


@pytest.mark.parametrize("class_weights", [[1.0] * 5, [0.5, 0.3, 0.2, 0.0, 0.0]], ids=["equation 1", "equation 2"])
def test_san_for_given_weights(class_weights):
    c = Case("san")
    p, weights = softmax(torch.randn(16, 5, dtype=torch.float64)), torch.tensor(class_weights, dtype=torch.float64)
    c.method.losses = lambda batch: {"loss": selective_loss(c.method.discriminators, c.f, 8, p, weights)}
    c.check(loss=equation_two(c.method.discriminators, c.f, 8, p, weights))


def test_san_as_the_paper_writes_it():
    c = Case("san", weighting="paper")
    p = softmax(c.z).detach()
    domain = equation_two(c.method.discriminators, Reversal.apply(c.f), 8, p, p[8:].mean(0))
    c.check(source=mean(c.source_errors()), entropy=0.1 * RAMP * c.entropy(), domain=domain)


@pytest.mark.parametrize("name", ["san", "san-entropy"])
def test_san_as_released_sharpens_and_accumulates(name):
    c = Case(name, adversarial_weight=0.1)
    earlier = small_batch()._replace(inputs=c.batch.inputs * -1)
    c.method.losses(earlier)
    p = softmax(10 * c.z).detach()
    mass = p[8:].sum(0) + softmax(10 * c.method.network(earlier.inputs).logits)[8:].sum(0).detach()
    domain = 0.1 * equation_two(c.method.discriminators, Reversal.apply(c.f), 8, p, mass / mass.mean())
    entropy = {"entropy": 0.1 * RAMP * c.entropy()} if name == "san" else {}
    c.check(source=mean(c.source_errors()), domain=domain, **entropy)


def test_san_selective():
    c = Case("san-selective")
    c.check(source=mean(c.source_errors()), entropy=0.1 * RAMP * c.entropy(), domain=mean(c.domain_errors()))


class FixedDomains:
    def __init__(self, **fields):
        self.fields = fields

    def target(self, *names):
        return [self.fields[name] for name in names]


def refreshed_gamma(c):
    logits = 3 * torch.randn(20, 5, dtype=torch.float64)
    c.method.refresh(0.1, FixedDomains(logits=logits))
    gamma = softmax(logits).mean(0)
    return (gamma / gamma.mean())[c.y]


def test_pada():
    c = Case("pada")
    gamma = refreshed_gamma(c)
    c.check(source=weighted(gamma, c.source_errors()), domain=c.weighted_domain(gamma / gamma.max()))


def test_iwan():
    c = Case("iwan", adversarial_weight=3)
    w = (1 - c.method.watcher(c.f[:8]).sigmoid())[:, 0].detach()
    c.check(
        source=mean(c.source_errors()),
        entropy=0.1 * c.entropy(),
        domain=3 * c.weighted_domain(w / w.mean()),
        auxiliary_domain=4.5 * mean(c.domain_errors(c.method.watcher, c.f.detach())),
    )


def test_etn():
    c = Case("etn", auxiliary_weight=10, entropy_weight=0.2)
    z = c.method.auxiliary(c.f.detach())
    a = z.exp() / (5 + z.exp().sum(1, keepdim=True))
    d = a.sum(1)
    w = ((1 - d[:8]) / (1 - d[:8]).mean()).detach()
    errors = c.domain_errors()
    c.check(
        source=mean(w * torch.stack(c.source_errors())),
        entropy=0.2 * c.entropy(),
        domain=mean(w * torch.stack(errors[:8])) + mean(errors[8:]),
        auxiliary_domain=10 * (mean(bce(x, True) for x in d[:8]) + mean(bce(x, False) for x in d[8:])),
        auxiliary_class=mean(sum(bce(a[i, k], k == c.y[i]) for k in range(5)) for i in range(8)),
    )


def test_safn():
    c = Case("safn")
    gaps = [(f.norm() - f.norm().detach() - 1) ** 2 for f in c.f]
    c.check(source=mean(c.source_errors()), norm=0.05 * (mean(gaps[:8]) + mean(gaps[8:])), entropy=0.1 * c.entropy())


def test_ba3us():
    c = Case("ba3us", lent_share=0.5, complement_weight=5)
    m = refreshed_gamma(c)
    lent = range(math.floor(4 * 0.6))
    certainty = [1 + torch.exp(-Reversal.apply(h(z))) for z in c.z]
    rest = [certainty[i] * m[i] for i in [*range(8), *lent]]
    weights = [(1 + len(lent) / 8) * w / sum(rest).detach() for w in rest]
    weights += [w / sum(certainty[8:]).detach() for w in certainty[8:]]
    errors = c.domain_errors()
    as_target = [bce(c.method.discriminator(Reversal.apply(c.f[i])).sigmoid(), False) for i in lent]
    p = softmax(c.z)
    doubt = [1 - p[i, c.y[i]] for i in range(8)]
    wrong = [[p[i, k] / doubt[i] for k in range(5) if k != c.y[i]] for i in range(8)]
    flat = [sum(q * q.log() for q in row) / math.log(4) for row in wrong]
    c.check(
        1e-6,
        source=weighted(m, c.source_errors()),
        entropy=0.1 * c.entropy(),
        domain=sum(w * e for w, e in zip(weights, errors[:8] + as_target + errors[8:], strict=True))
        / sum(weights).detach(),
        complement=5 * weighted(m * torch.stack(doubt).detach(), flat),
    )


def test_shot():
    c = Case("shot", "source", n_target=0)
    c.check(source=mean(c.source_errors(0.1)))
    c = Case("shot", n_source=0, backbone=torch.nn.Identity())
    pseudo = c.method.pseudo_labels.copy_(torch.arange(20) % 5)
    z = c.fixed_classifier()
    c.check(entropy=c.entropy(z), pseudo=0.3 * mean(ce(z[i], pseudo[i]) for i in range(8)))


def test_frozen_shot_has_the_same_losses_but_cannot_move_the_whole_target():
    cases = [Case("shot", n_source=0, backbone=backbone) for backbone in (torch.nn.Identity(), None)]
    losses = [sum(c.method.losses(c.batch).values()) for c in cases]
    shifts = [c.method.network.head.encoder[-1].bias for c in cases]
    tuned, frozen = (torch.autograd.grad(*pair)[0].norm() for pair in zip(losses, shifts, strict=True))
    assert losses[0].item() == pytest.approx(losses[1].item()) and frozen < 1e-9 < tuned


@pytest.mark.filterwarnings("ignore:If reg_type")
@pytest.mark.parametrize("name", ["jumbot", "mpot"])
def test_transport_methods(name, monkeypatch):
    monkeypatch.setattr(transport, "MISPLACED", 1e-9)
    c = Case(name, epsilon=0.01 if name == "jumbot" else 0.5)
    cost = torch.stack(
        [
            torch.stack([0.003 * ((c.f[i] - c.f[j]) ** 2).sum() + 0.75 * ce(c.z[j], c.y[i]) for j in range(8, 16)])
            for i in range(8)
        ]
    )
    uniform, matrix = ot.unif(8), cost.detach().numpy()
    if name == "jumbot":
        plan = ot.unbalanced.sinkhorn_knopp_unbalanced(uniform, uniform, matrix, 0.01, 0.06, "entropy", stopThr=1e-12)
    else:
        plan = ot.partial.entropic_partial_wasserstein(uniform, uniform, matrix, 0.5, m=0.65 * 0.4 + 0.01)
    c.check(1e-5, source=mean(c.source_errors()), transport=10 * (torch.from_numpy(plan) * cost).sum())


def test_ar():
    c = Case("ar", radius=3)
    w = c.method.source_weights.uniform_(0, 2)[:8]
    c.check(source=weighted(w, c.source_errors(0.1)), entropy=0.1 * c.entropy(c.fixed_classifier()))
    torch.testing.assert_close(c.f.norm(dim=1), torch.full((16,), 3.0).double())
    assert c.method.losses(small_batch(progress=0.3))["entropy"] == 0  # before `start`


def test_arpm():
    c = Case("arpm", radius=3)
    features, logits = torch.randn(20, 7, dtype=torch.float64), torch.randn(20, 5, dtype=torch.float64)
    c.method.refresh(0, FixedDomains(features=features, logits=logits))
    p = softmax(c.fixed_classifier())
    bank = torch.cat([p.detach(), softmax(logits)[8:]])

    def near(i, count):
        others = [j for j in range(20) if j != i]
        return sorted(others, key=lambda j: -torch.cosine_similarity(features[i], features[j], dim=0))[:count]

    c.check(
        source=mean(c.source_errors(0.1)),
        power=-mean((row**6).sum() for row in p),
        neighbours=-0.1 * mean(sum(p[i] @ bank[k] for j in near(i, 4) for k in near(j, 3)) for i in range(8)),
    )


def test_sieve_fine_tuning():
    c = Case("sieve", backbone=torch.nn.Identity())
    shares = c.method.shares.copy_(torch.tensor([0.5, 0.25, 0.25, 0, 0]))
    pseudo, confidence = c.method.pseudo_labels.copy_(torch.arange(20) % 3), c.method.confidence.uniform_(0.3, 1)
    weights = [min(1, max(0.05, shares[y] / 0.375)) for y in c.y]
    c.check(
        source=weighted(weights, c.source_errors()),
        pseudo=weighted(confidence[:8], [ce(c.z[8 + i], pseudo[i]) for i in range(8)]),
    )


def test_no_class_weight_of_san_passes_32():
    method = small_method("san")
    method.target_mass = torch.zeros(1000, dtype=torch.float64)
    logits = torch.zeros(16, 1000, dtype=torch.float64).index_fill(1, torch.tensor(7), 9)
    assert method.weights(logits, 8)[1].topk(2).values.tolist() == pytest.approx([32, 0])

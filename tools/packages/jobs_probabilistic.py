"""Probabilistic programming, Gaussian processes, flows and Bayesian optimisation."""

import torch
from common import fit, mlp


def pyro_ppl():
    """SVI with three guides, enumeration, HMC"""
    import pyro
    import pyro.distributions as dist
    from pyro.infer import HMC, MCMC, SVI, Predictive, TraceEnum_ELBO, autoguide, config_enumerate

    data = torch.cat([torch.randn(20) - 2, torch.randn(20) + 2])

    @config_enumerate
    def mixture():
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
        scale = pyro.sample("scale", dist.HalfCauchy(1.0))
        centres = pyro.sample("centres", dist.Normal(0, 3).expand([2]).to_event(1))
        with pyro.plate("data", len(data)):
            which = pyro.sample("which", dist.Categorical(weights))
            pyro.sample("x", dist.Normal(centres[which], scale), obs=data)

    found = []
    for kind in autoguide.AutoNormal, autoguide.AutoMultivariateNormal, autoguide.AutoIAFNormal:
        pyro.clear_param_store()
        guide = kind(pyro.poutine.block(mixture, hide=["which"]))
        optimizer = pyro.optim.ClippedAdam({"lr": 0.05})
        svi = SVI(mixture, guide, optimizer, TraceEnum_ELBO(max_plate_nesting=1))
        found += [svi.step() for _ in range(5)]
    kernel = HMC(mixture, step_size=0.02, num_steps=3, adapt_step_size=False)
    chain = MCMC(kernel, 5, 0, disable_progbar=True)
    chain.run()
    return found, Predictive(mixture, chain.get_samples())()["which"], chain.get_samples()


def gpytorch():
    """A variational GP classifier with priors"""
    import gpytorch as gp

    x = torch.rand(40, 2, dtype=torch.float64)
    y = (x.sum(1) > 1).double()

    class Classifier(gp.models.ApproximateGP):
        def __init__(self):
            posterior = gp.variational.CholeskyVariationalDistribution(8)
            super().__init__(gp.variational.VariationalStrategy(self, x[:8].clone(), posterior))
            self.mean = gp.means.ZeroMean()
            self.kernel = gp.kernels.ScaleKernel(
                gp.kernels.MaternKernel(lengthscale_prior=gp.priors.GammaPrior(3.0, 6.0)),
                outputscale_prior=gp.priors.HalfNormalPrior(2.0),
            )

        def forward(self, x):
            return gp.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    model, likelihood = Classifier().double(), gp.likelihoods.BernoulliLikelihood().double()
    bound = gp.mlls.VariationalELBO(likelihood, model, len(x))
    losses = fit(model.parameters(), lambda: -bound(model(x), y), lr=0.1)
    return losses, likelihood(model.eval()(x[:5])).probs


def botorch():
    """Fit a GP, optimise an acquisition function"""
    from botorch.acquisition import LogExpectedImprovement, qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.models.transforms import Normalize
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    x = torch.rand(12, 2, dtype=torch.float64)
    y = -(x - 0.4).square().sum(1, keepdim=True) + 0.02 * torch.randn(12, 1)
    model = SingleTaskGP(x, y, input_transform=Normalize(2))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=x.dtype)
    best = optimize_acqf(LogExpectedImprovement(model, y.max()), bounds, 1, 2, 16)
    return model.posterior(x).mean, best, qLogNoisyExpectedImprovement(model, x)(x.view(6, 2, 2))


def sbi():
    """Neural posterior estimation"""
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    prior = BoxUniform(-torch.ones(2), torch.ones(2))
    theta = prior.sample((200,))
    inference = NPE(prior, show_progress_bars=False)
    inference.append_simulations(theta, theta + 0.1 * torch.randn_like(theta))
    inference.train(max_num_epochs=3)
    posterior = inference.build_posterior().set_default_x(torch.zeros(2))
    draws = posterior.sample((5,), show_progress_bars=False)
    return draws, posterior.log_prob(draws, norm_posterior=False)


def zuko():
    """Train and sample three flows and a mixture"""
    import zuko

    x, context, found = torch.randn(32, 2), torch.randn(32, 3), []
    for kind in zuko.flows.MAF, zuko.flows.NAF, zuko.flows.CNF, zuko.mixtures.GMM:
        flow = kind(2, 3)
        found += fit(flow.parameters(), lambda flow=flow: -flow(context).log_prob(x).mean(), 2)
        found.append(flow(context[0]).sample((3,)))
    return found


def normflows():
    """Train and sample a spline flow"""
    import normflows as nf

    layers = [
        nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 8, 2])), nf.flows.ActNorm(2),
        nf.flows.LULinearPermute(2), nf.flows.AutoregressiveRationalQuadraticSpline(2, 1, 8),
    ]  # fmt: skip
    model = nf.NormalizingFlow(nf.distributions.DiagGaussian(2), layers)
    x = nf.distributions.TwoMoons().sample(64)
    return fit(model.parameters(), lambda: model.forward_kld(x)), model.sample(4)


def pomegranate():
    """Fit a mixture and an HMM"""
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM

    x = torch.randn(60, 2) + 3 * torch.randint(2, (60, 1))
    mixture = GeneralMixtureModel([Normal(), Normal()], max_iter=5, random_state=0).fit(x)
    chain = DenseHMM([Normal(), Normal()], max_iter=3, random_state=0).fit(x.view(4, 15, 2))
    return mixture.log_probability(x), chain.predict_proba(x.view(4, 15, 2))


def posteriors():
    """SGHMC on a network"""
    import posteriors

    model, batch = mlp(2, 4, 1), (torch.randn(16, 2), torch.randn(16, 1))

    def log_posterior(parameters, batch):
        guess = torch.func.functional_call(model, parameters, batch[0])
        return -(guess - batch[1]).square().mean(), guess

    sampler = posteriors.sgmcmc.sghmc.build(log_posterior, lr=0.01)
    state = sampler.init(dict(model.named_parameters()))
    for _ in range(5):
        state, _ = sampler.update(state, batch)
    return state.params


def funsor():
    """Pyro's enumeration, with symbolic tensors"""
    import pyro.contrib.funsor
    from pyroapi import distributions, infer, optim, pyro, pyro_backend

    data = torch.randn(6)

    def mixture():
        centres = pyro.param("centres", torch.tensor([-1.0, 1.0]))
        with pyro.plate("data", len(data), dim=-1):
            choice = distributions.Categorical(torch.ones(2) / 2)
            which = pyro.sample("which", choice, infer={"enumerate": "parallel"})
            pyro.sample("x", distributions.Normal(centres[which], 1.0), obs=data)

    with pyro_backend("contrib.funsor"):
        bound = infer.TraceEnum_ELBO(max_plate_nesting=1)
        svi = infer.SVI(mixture, lambda: None, optim.Adam({"lr": 0.1}), bound)
        return [svi.step() for _ in range(3)]


def optuna():
    """Search with its Gaussian process sampler"""
    import optuna

    def objective(trial):
        return (trial.suggest_float("x", -2, 2) - 1) ** 2 + trial.suggest_int("n", 0, 3)

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=5))
    study.optimize(objective, 7)
    return [trial.value for trial in study.trials]

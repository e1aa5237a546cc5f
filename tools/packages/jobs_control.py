"""Reinforcement learning, robotics, geometry and differential equations."""

import torch
from common import fit, mlp
from torch import nn


def stable_baselines3():
    """PPO, DQN and SAC, saved and loaded"""
    from stable_baselines3 import DQN, PPO, SAC

    agents = [
        PPO("MlpPolicy", "CartPole-v1", n_steps=32, batch_size=16, n_epochs=2, seed=0),
        DQN("MlpPolicy", "CartPole-v1", learning_starts=20, buffer_size=100, seed=0),
        SAC("MlpPolicy", "Pendulum-v1", learning_starts=56, batch_size=8, buffer_size=100, seed=0),
    ]
    for agent in agents:
        agent.learn(64).save("agent")
        yield type(agent).load("agent").policy.parameters_to_vector()[-200:]


def torchrl():
    """Collect, replay, PPO and SAC losses"""
    from tensordict.nn import NormalParamExtractor, TensorDictModule
    from torchrl import collectors, data, envs, modules, objectives

    env = envs.TransformedEnv(envs.GymEnv("Pendulum-v1"), envs.StepCounter())
    env.set_seed(0)
    head = nn.Sequential(mlp(3, 16, 2), NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(head, ["observation"], ["loc", "scale"]), ["loc", "scale"],
        spec=env.action_spec, distribution_class=modules.TanhNormal, return_log_prob=True,
    )  # fmt: skip
    critic = modules.ValueOperator(mlp(3, 16, 1), ["observation"])
    (batch,) = collectors.Collector(env, actor, frames_per_batch=32, total_frames=32)
    objectives.value.GAE(gamma=0.9, lmbda=0.9, value_network=critic)(batch)
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(32), batch_size=16)
    buffer.extend(batch)
    quality = modules.ValueOperator(modules.MLP(4, 1, 1, 8), ["observation", "action"])
    for loss in objectives.ClipPPOLoss(actor, critic), objectives.SACLoss(actor, quality):

        def total(loss=loss):
            return sum(term for name, term in loss(buffer.sample()).items() if "loss" in name)

        yield fit(loss.parameters(), total, 3)


def tianshou():
    """Collect, DQN updates"""
    import gymnasium
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    env = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
    env.seed(0)
    net = Net(state_shape=4, action_shape=2, hidden_sizes=[16])
    policy = DiscreteQLearningPolicy(model=net, action_space=env.action_space[0])
    algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=0.01), target_update_freq=2)
    buffer = VectorReplayBuffer(100, 2)
    Collector(algorithm, env, buffer).collect(n_step=40, reset_before_collect=True)
    with policy_within_training_step(policy):
        return [algorithm.update(buffer=buffer, sample_size=16).loss for _ in range(4)]


def pypose():
    """Levenberg-Marquardt on SE(3)"""
    import pypose as pp

    class Inverse(nn.Module):
        def __init__(self):
            super().__init__()
            self.pose = pp.Parameter(pp.randn_se3(3, sigma=0.3, dtype=torch.float64))

        def forward(self, poses):
            return (self.pose.Exp() @ poses).Log().tensor()

    poses, model = pp.randn_SE3(3, dtype=torch.float64), Inverse()
    optimizer = pp.optim.LM(model)
    losses = [optimizer.step(poses) for _ in range(2)]
    return losses, model.pose.tensor(), poses.Inv().Act(torch.ones(3).double()), poses.matrix()


def pytorch_kinematics():
    """Kinematics and Jacobians of an arm"""
    import pytorch_kinematics as pk

    joints = "".join(
        f'<link name="l{n + 1}"/><joint name="j{n}" type="revolute"><parent link="l{n}"/>'
        f'<child link="l{n + 1}"/><origin xyz="0 0.1 0.3"/><axis xyz="{axis}"/>'
        '<limit lower="-3" upper="3" effort="1" velocity="1"/></joint>'
        for n, axis in enumerate(["0 0 1", "0 1 0", "1 0 0"])
    )
    arm = pk.build_serial_chain_from_urdf(
        f'<robot name="a"><link name="l0"/>{joints}</robot>', "l3"
    )
    angles = torch.rand(4, 3, requires_grad=True)
    losses = fit([angles], lambda: arm.forward_kinematics(angles).get_matrix()[:, :3, 3].norm())
    rotations = arm.forward_kinematics(angles).get_matrix()[:, :3, :3]
    return losses, arm.jacobian(angles), pk.matrix_to_quaternion(rotations)


def roma():
    """Procrustes, slerp, registration"""
    import roma

    raw, points = torch.randn(5, 3, 3, requires_grad=True), torch.randn(20, 3)
    target = roma.random_rotmat(5)

    def distance():
        return roma.rotmat_geodesic_distance(roma.special_procrustes(raw), target).mean()

    ends = roma.rotmat_to_unitquat(target)
    path = roma.unitquat_slerp(ends[0], ends[1], torch.linspace(0, 1, 4))
    return (
        fit([raw], distance),
        path,
        roma.rigid_points_registration(points, points @ target[0] + 1),
    )


def geoopt():
    """Riemannian Adam on three manifolds"""
    import geoopt

    for manifold in geoopt.PoincareBall(), geoopt.Stiefel(), geoopt.SymmetricPositiveDefinite():
        start = manifold.projx(torch.eye(3).double() * 0.5 + 0.05 * torch.randn(3, 3))
        point, goal = geoopt.ManifoldParameter(start, manifold=manifold), torch.randn(3, 3)

        def loss(point=point, goal=goal):
            return (point - goal).square().sum()

        yield fit([point], loss, optimizer=geoopt.optim.RiemannianAdam)


def e3nn():
    """Train an equivariant layer"""
    from e3nn import nn, o3

    features, harmonics = o3.Irreps("4x0e + 2x1o"), o3.Irreps.spherical_harmonics(2)
    gate = nn.Gate("2x0e", [torch.tanh], "2x0e", [torch.sigmoid], "2x1o")
    product = o3.FullyConnectedTensorProduct(features, harmonics, gate.irreps_in)
    linear = o3.Linear(gate.irreps_out, "1x1o")
    x, edges = features.randn(6, -1), torch.randn(6, 3)
    angular = o3.spherical_harmonics(harmonics, edges, normalize=True)

    def loss():
        return (linear(gate(product(x, angular))) - edges).square().mean()

    losses = fit([*product.parameters(), *linear.parameters()], loss)
    return losses, features.D_from_matrix(o3.rand_matrix())


def torch_geometric():
    """Train GIN, transformer and Chebyshev layers"""
    from torch_geometric import data, nn, transforms, utils

    graph = data.Data(torch.randn(30, 4), utils.erdos_renyi_graph(30, 0.2), y=torch.randn(30, 2))
    graph = transforms.AddSelfLoops()(graph)
    edges = "x, edge_index -> x"
    layers = nn.GINConv(mlp(4, 8)), nn.TransformerConv(8, 4, heads=2), nn.ChebConv(8, 2, 2)
    model = nn.Sequential("x, edge_index", [(layer, edges) for layer in layers])
    return fit(model.parameters(), lambda: (model(graph.x, graph.edge_index) - graph.y).norm())


def torchdiffeq():
    """A neural ODE with the adjoint method"""
    from torchdiffeq import odeint_adjoint

    class Field(nn.Sequential):
        def forward(self, t, y):
            return super().forward(y)

    field, start, times = Field(mlp(2, 8, 2)).double(), torch.randn(4, 2), torch.linspace(0, 1, 5)
    return fit(field.parameters(), lambda: odeint_adjoint(field, start.double(), times).norm(), 3)


def torchsde():
    """A neural SDE with the adjoint method"""
    import torchsde

    class Process(nn.Module):
        noise_type, sde_type = "diagonal", "stratonovich"

        def __init__(self):
            super().__init__()
            self.drift, self.diffusion = mlp(2, 8, 2), mlp(2, 2)

        def f(self, t, y):
            return self.drift(y)

        def g(self, t, y):
            return self.diffusion(y).sigmoid()

    process, start, times = Process(), torch.randn(4, 2), torch.linspace(0, 1, 3)
    noise = torchsde.BrownianInterval(0.0, 1.0, (4, 2), entropy=1)

    def loss():
        return torchsde.sdeint_adjoint(process, start, times, noise, dt=0.1).norm()

    return fit(process.parameters(), loss, 3)


def pytorch_mppi():
    """Three sampling controllers"""
    from pytorch_mppi import KMPPI, MPPI, SMPPI

    model = (lambda state, push: state + 0.1 * push), lambda state, push: state.square().sum(-1)
    for kind in MPPI, SMPPI, KMPPI:
        controller = kind(*model, 2, torch.eye(2), num_samples=20, horizon=6)
        yield [controller.command(torch.ones(2)) for _ in range(2)]


def hypll():
    """Train a hyperbolic CNN"""
    from hypll import nn as layers
    from hypll.manifolds.poincare_ball import Curvature, PoincareBall
    from hypll.optim import RiemannianAdam
    from hypll.tensors import TangentTensor

    ball = PoincareBall(Curvature(requires_grad=True))
    model = nn.Sequential(
        layers.HConvolution2d(1, 2, 3, ball), layers.HReLU(ball), layers.HMaxPool2d(2, ball, 2),
        layers.HFlatten(), layers.HLinear(8, 2, ball),
    )  # fmt: skip
    x = TangentTensor(torch.randn(3, 1, 6, 6) * 0.1, man_dim=1, manifold=ball)
    return fit(model.parameters(), lambda: model(ball.expmap(x)).tensor.norm(), 3, RiemannianAdam)

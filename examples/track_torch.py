"""REINFORCE on CartPole in plain torch, evaluated in the background every 2,000 steps."""

import gymnasium as gym
import torch

import rlgauge

STEPS, EVERY, GAMMA = 100_000, 2000, 0.99

torch.manual_seed(0)
torch.set_num_threads(1)
env = gym.make("CartPole-v1")
env.reset(seed=0)
network = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)

step = due = 0
with rlgauge.Tracker("CartPole-v1", target=475, out="runs/torch", progress=True) as tracker:
    while step < STEPS and not tracker.should_stop:
        (observation, _), log_probs, rewards, done = env.reset(), [], [], False
        while not done:
            choice = torch.distributions.Categorical(logits=network(torch.tensor(observation)))
            action = choice.sample()
            observation, reward, terminated, truncated, _ = env.step(int(action))
            log_probs.append(choice.log_prob(action))
            rewards.append(reward)
            done = terminated or truncated

        for at in reversed(range(len(rewards) - 1)):
            rewards[at] += GAMMA * rewards[at + 1]
        returns = torch.tensor(rewards)
        optimizer.zero_grad()
        (-torch.stack(log_probs) @ (returns - returns.mean()) / returns.std()).backward()
        optimizer.step()

        step += len(rewards)
        if step >= due:
            tracker.submit(network, step)
            due += EVERY

print(tracker.results)
print("It stopped because", tracker.stop_reason or "the steps ran out")

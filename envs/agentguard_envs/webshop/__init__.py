"""WebShop: searching a shop for a product that meets an instruction."""

from agentguard_envs.webshop.env import WebShopEnv

__all__ = ["WebShopEnv"]

"""Inventory with lost sales, and its textbook rules. docs/problems.md describes them."""

from sojourn.envs.inventory.rules import base_stock, capped_base_stock

__all__ = ["base_stock", "capped_base_stock"]

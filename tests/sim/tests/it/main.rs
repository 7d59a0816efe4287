mod durability;
mod replay;

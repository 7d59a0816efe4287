mod harness;
mod random;
mod rules;
mod storage;

mod cluster;
mod format;
mod leadership;
mod moves;
mod settings;
mod topics;

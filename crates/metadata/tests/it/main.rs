mod cluster;
mod format;
mod gate;
mod leadership;
mod moves;
mod scaling;
mod settings;
mod topics;

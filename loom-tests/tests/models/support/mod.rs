pub mod device;
pub mod endpoint;
pub mod explore;
pub mod frames;
pub mod network;
pub mod plain;

//! What people use: the `vmjobs` command over HTTP, the dashboard, and the fleet recipes.

mod browser;
mod connection;
mod dashboard;
mod desk;
mod each;
mod files;
mod health;
mod history;
mod import;
mod intent;
mod one_vm;
mod operating;
mod recipes;
mod rows;
mod schedules;
mod undo;

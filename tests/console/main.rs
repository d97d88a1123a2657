//! What people use: the `vmjobs` command over HTTP, the dashboard, and the fleet recipes.

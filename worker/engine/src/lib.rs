//! The loop that runs one vmjobs job against a platform, safely across crashes.

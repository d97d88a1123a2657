use secrecy::SecretString;
use vmjobs_engine::Fault;
use vmjobs_plumbing::secret::Secret;
use vmjobs_schemas::{Code, Failure};

/// How a driver reads the secret with which it logs in.
pub trait ReadSecret {
    /// The secret as it is now. While its file cannot be read the target counts as down, so its jobs wait
    /// rather than fail.
    fn get(&self) -> Result<SecretString, Fault>;
}

impl ReadSecret for Secret {
    fn get(&self) -> Result<SecretString, Fault> {
        self.read().map_err(|error| Fault::Down(Failure::new(Code::Unauthorized, error)))
    }
}

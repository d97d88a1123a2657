//! Everything that Proxmox leaves to chance, from a fixed seed so that a run can be repeated.

pub struct Dice(pub fastrand::Rng);

impl Default for Dice {
    fn default() -> Self {
        Self(fastrand::Rng::with_seed(8006))
    }
}

impl Dice {
    pub fn uuid(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.0.u128(..).to_be_bytes()).into_uuid().to_string()
    }

    pub fn mac(&mut self) -> String {
        let [_, a, b, c] = self.0.u32(..).to_be_bytes();
        format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
    }

    pub fn word(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.alphanumeric()).collect()
    }
}

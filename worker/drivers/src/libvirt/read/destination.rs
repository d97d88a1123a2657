//! What a domain would find on the host that it is to move to.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;

use crate::libvirt::{
    client::Host,
    model::{Domain, Site, Source, Unshared, Volume},
};

impl Host {
    /// The files of `domain`, which is on this host, that `to` does not see.
    pub async fn unshared_with(&self, to: &Host, domain: &Domain) -> Result<Unshared, Fault> {
        let drives = || domain.definitions().flat_map(|it| it.drives());
        // A running guest takes these along in its memory.
        let nvram = domain.next.nvram().filter(|_| domain.live.is_none()).map(Source::Path);
        let written: BTreeSet<_> =
            drives().filter(|it| it.is_written()).filter_map(|it| it.source()).chain(nvram.clone()).collect();
        let mut sources: BTreeSet<_> = drives().filter_map(|it| it.source()).chain(nvram).collect();
        sources.retain(|source| !matches!(source, Source::Remote(_)));

        let mut unshared = Unshared::new();
        for source in sources {
            let mut ours = self.volume(&source).await?;
            if ours.is_none() && self.refresh_pools_around(std::slice::from_ref(&source)).await? {
                ours = self.volume(&source).await?;
            }
            let is_shared = match &ours {
                Some(ours) => self.shares(to, &source, ours, written.contains(&source)).await?,
                None => false,
            };
            unshared.extend((!is_shared).then_some((source, ours)));
        }
        Ok(unshared)
    }

    /// Two hosts may each have a file at one path. A copy serves for one that the guest only reads. Any other is the
    /// same file only if `to` sees it as of a moment between two readings here. A device has no such time.
    async fn shares(
        &self,
        to: &Host,
        source: &Source,
        ours: &Volume,
        is_written: bool,
    ) -> Result<bool, Fault> {
        let Some(theirs) = to.discover(&ours.pool, source).await? else { return Ok(false) };
        if ours.modified.is_none() {
            return Ok(ours.is_same_device(&theirs));
        }
        if !is_written {
            return Ok(theirs.capacity == ours.capacity);
        }
        let latest = self.volume(source).await?.and_then(|volume| volume.modified);
        Ok((ours.modified..=latest).contains(&theirs.modified))
    }

    /// What this host offers `domain`. `pools` are those that its `unshared` files may be copied to.
    pub async fn site_for(
        &self,
        domain: &Domain,
        unshared: &Unshared,
        pools: &[&str],
    ) -> Result<Site, Fault> {
        let volumes = || unshared.values().flatten();
        let named = pools.iter().map(|pool| (*pool).to_owned()).chain(volumes().map(|it| it.pool.clone()));
        let most = volumes().map(|volume| volume.allocation).fold(0, u64::saturating_add);
        let pools = self.pools(&named.collect(), most).await?;
        let mut site =
            Site { node: self.name.clone(), pools, memory: self.memory().await, ..Site::default() };
        let nics = domain.definitions().flat_map(|it| it.nics());
        let links: Vec<_> = nics.filter_map(|nic| nic.link().network).collect();
        self.add_links(&mut site, &links).await?;
        Ok(site)
    }
}

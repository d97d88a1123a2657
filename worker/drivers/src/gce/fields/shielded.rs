//! The Shielded VM options, which are all that Google has of `firmware` and `tpm`. The image decides on UEFI.

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::{
        Firmware,
        gce::{self, GceSpec},
    },
};

use super::values::{block, set};
use crate::gce::model::ShieldedConfig;

pub fn show(held: &ShieldedConfig, state: &mut VmSpec, gce: &mut GceSpec) {
    if *held == ShieldedConfig::default() {
        return;
    }
    let is_secure = held.enable_secure_boot == Some(true);
    state.firmware = if is_secure { Firmware::UefiSecure } else { Firmware::Uefi }.into();
    state.tpm = Patch::observed(held.enable_vtpm.filter(|on| *on));
    gce.shielded_vm_config = Patch::Value(gce::ShieldedVmConfig {
        enable_secure_boot: Patch::observed(held.enable_secure_boot),
        enable_vtpm: Patch::observed(held.enable_vtpm),
        enable_integrity_monitoring: Patch::observed(held.enable_integrity_monitoring),
    });
}

pub fn apply(spec: &VmSpec, is_new: bool, held: &mut ShieldedConfig) -> Result<(), Failure> {
    let (asked, is_shielded) = (&block(spec).shielded_vm_config, *held != ShieldedConfig::default());
    let secure_boot = match spec.firmware.over(Some(Firmware::Uefi)).unwrap_or_default() {
        _ if spec.firmware.is_absent() => None,
        Firmware::Bios if is_new || is_shielded => {
            return Err(Failure::unsupported(
                "spec.firmware",
                "an image that can boot with UEFI always does",
            ));
        }
        Firmware::Bios => None,
        firmware => Some(firmware == Firmware::UefiSecure),
    };
    let wants_tpm = spec.tpm == Patch::Value(true);
    let tpm = (!spec.tpm.is_absent() && (wants_tpm || is_new || is_shielded)).then_some(wants_tpm);

    for (field, portable, own, held, default) in [
        (
            "firmware",
            secure_boot,
            asked.field(|it| &it.enable_secure_boot),
            &mut held.enable_secure_boot,
            false,
        ),
        ("tpm", tpm, asked.field(|it| &it.enable_vtpm), &mut held.enable_vtpm, true),
    ] {
        if portable.zip(own.value()).is_some_and(|(portable, own)| portable != **own) {
            return Err(Failure::invalid(
                format_args!("spec.{field}"),
                "contradicts `gce.shielded_vm_config`",
            ));
        }
        set(held, own, default);
        *held = portable.or(*held);
    }
    // It measures into the TPM.
    if tpm == Some(false) {
        held.enable_integrity_monitoring = Some(false);
    }
    set(&mut held.enable_integrity_monitoring, asked.field(|it| &it.enable_integrity_monitoring), true);
    Ok(())
}

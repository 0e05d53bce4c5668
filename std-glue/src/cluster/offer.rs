//! What a rank that uses UCX publishes, once it has its workers.

use bytemuck::{bytes_of, try_pod_read_unaligned};

/// No system has larger pages.
const LARGEST_PAGE: u64 = 1 << 20;

/// The first three fields. Each address follows, behind its length.
type Front = [u64; 3];

pub struct Offer {
    /// A random number. Rank 0's becomes the job's secret.
    pub token: u64,
    /// The most that the rank may pin.
    pub pin_bytes: u64,
    pub page: usize,
    /// The address of each context's worker.
    pub addresses: Vec<Vec<u8>>,
}

impl Offer {
    pub fn to_bytes(&self) -> Vec<u8> {
        let front: Front = [self.token, self.pin_bytes, self.page as u64];
        let mut bytes = bytes_of(&front).to_vec();
        for address in &self.addresses {
            bytes.extend((address.len() as u32).to_le_bytes());
            bytes.extend(address);
        }
        bytes
    }

    pub fn read(mut bytes: &[u8]) -> Option<Self> {
        let front = bytes.split_off(..size_of::<Front>())?;
        let [token, pin_bytes, page]: Front = try_pod_read_unaligned(front).ok()?;
        let mut addresses = Vec::new();
        while !bytes.is_empty() {
            let len = u32::from_le_bytes(bytes.split_off(..size_of::<u32>())?.try_into().ok()?);
            addresses.push(bytes.split_off(..len as usize)?.to_vec());
        }
        let is_page = page.is_power_of_two() && page <= LARGEST_PAGE;
        is_page.then_some(Self { token, pin_bytes, page: page as usize, addresses })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any change to these bytes needs a new `FORMAT`.
    #[test]
    fn an_offer_has_these_bytes() {
        let offer = Offer { token: 1, pin_bytes: 2, page: 4096, addresses: vec![b"ab".into()] };
        let front = b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0";
        assert_eq!(offer.to_bytes(), [&front[..], b"\x02\0\0\0ab"].concat());
    }
}

//! Finds a tensor's data and its gradient by reading PyTorch's objects, which may be freed meanwhile.
//!
//! Where a field's offset depends on the version or on the C++ ABI, each candidate is tried. An object is only accepted
//! if the type information behind its vtable names the expected class, so an unknown layout gives nothing.

use std::cell::RefCell;

use crate::os::Memory;

const WORD: usize = size_of::<usize>();

/// `THPVariable::cdata`: a `Tensor` from PyTorch 2.10, and before that a `MaybeOwned`, which begins with a flag.
const OBJECT_TENSOR: [usize; 2] = [16, 24];
/// The first field of an `intrusive_ptr_target`, whose two reference counts take one word, or two in older versions.
/// It is `TensorImpl::storage_`, and `StorageImpl::data_ptr_`.
const FIRST_FIELD: [usize; 2] = [16, 24];
/// `StorageImpl::size_bytes_`, from the first field.
const STORAGE_BYTES: usize = 4 * WORD;
/// `TensorImpl::autograd_meta_`, from the first field.
const TENSOR_AUTOGRAD: usize = WORD;
/// The pointer in `TensorImpl::pyobj_slot_`, from the first field, with and without the interpreter's before it.
const TENSOR_OBJECT: [usize; 2] = [5 * WORD, 4 * WORD];
/// `AutogradMeta::grad_` follows a `std::string`, which takes four words in the C++11 ABI and one in the older ABI.
const AUTOGRAD_GRADIENT: [usize; 2] = [5 * WORD, 2 * WORD];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Tensor,
    Storage,
    AutogradMeta,
    Other,
}

impl Class {
    fn named(mangled: &[u8]) -> Self {
        match mangled {
            b"N3c1010TensorImplE" => Self::Tensor,
            b"N3c1011StorageImplE" => Self::Storage,
            b"N5torch8autograd12AutogradMetaE" | b"N5torch8autograd22DifferentiableViewMetaE" => Self::AutogradMeta,
            _ => Self::Other,
        }
    }
}

/// A `c10::TensorImpl`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TensorImpl {
    address: usize,
    first_field: usize,
}

pub struct TensorReader<M> {
    memory: M,
    /// The vtables that have been seen. A class may have one in each library.
    classes: RefCell<Vec<(usize, Class)>>,
}

impl<M: Memory> TensorReader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, classes: RefCell::default() }
    }

    /// The tensor behind a Python object.
    pub fn of_object(&self, object: usize) -> Option<TensorImpl> {
        self.tensor_in(object, OBJECT_TENSOR)
    }

    /// The data pointer of the tensor's storage. A wrapper subclass, a meta tensor and an empty one have none.
    pub fn data(&self, tensor: TensorImpl) -> Option<u64> {
        let storage = self.follow(tensor.address + tensor.first_field, Class::Storage)?;
        self.memory.pointer(storage + tensor.first_field).map(|data| data as u64)
    }

    pub fn storage_bytes(&self, tensor: TensorImpl) -> Option<u64> {
        let storage = self.follow(tensor.address + tensor.first_field, Class::Storage)?;
        self.memory.word(storage + tensor.first_field + STORAGE_BYTES).map(|bytes| bytes as u64)
    }

    pub fn gradient(&self, tensor: TensorImpl) -> Option<TensorImpl> {
        let autograd = self.follow(tensor.address + tensor.first_field + TENSOR_AUTOGRAD, Class::AutogradMeta)?;
        self.tensor_in(autograd, AUTOGRAD_GRADIENT)
    }

    /// The tensor's Python object, if it has one.
    pub fn object(&self, tensor: TensorImpl) -> Option<usize> {
        TENSOR_OBJECT.into_iter().find_map(|offset| {
            // Before PyTorch 2.10, the lowest bit says which of the two owns the other.
            let object = self.memory.pointer(tensor.address + tensor.first_field + offset)? & !1;
            (self.of_object(object)? == tensor).then_some(object)
        })
    }

    fn tensor_in(&self, owner: usize, offsets: [usize; 2]) -> Option<TensorImpl> {
        let address = offsets.into_iter().find_map(|offset| self.follow(owner.checked_add(offset)?, Class::Tensor))?;
        let has_storage = |offset: &usize| self.follow(address + offset, Class::Storage).is_some();
        Some(TensorImpl { address, first_field: FIRST_FIELD.into_iter().find(has_storage)? })
    }

    /// The object that the field points to, if it is of this class.
    fn follow(&self, field: usize, class: Class) -> Option<usize> {
        let object = self.aligned_pointer(field)?;
        (self.class_of(self.aligned_pointer(object)?)? == class).then_some(object)
    }

    fn class_of(&self, vtable: usize) -> Option<Class> {
        if let Some((_, class)) = self.classes.borrow().iter().find(|(known, _)| *known == vtable) {
            return Some(*class);
        }
        // The pointer to the `std::type_info` precedes the virtual functions, and the name is its first field.
        let type_info = self.aligned_pointer(vtable - WORD)?;
        let class = Class::named(&self.memory.c_string(self.memory.pointer(type_info.checked_add(WORD)?)?)?);
        self.classes.borrow_mut().push((vtable, class));
        Some(class)
    }

    fn aligned_pointer(&self, field: usize) -> Option<usize> {
        self.memory.pointer(field).filter(|pointer| pointer.is_multiple_of(WORD))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::os::Copied;

    fn allocate(words: &[usize]) -> usize {
        [words, &[0; 8]].concat().leak().as_ptr() as usize
    }

    fn instance(class: &'static CStr, fields: &[&[usize]]) -> usize {
        let vtable = allocate(&[allocate(&[0, class.as_ptr() as usize])]) + WORD;
        allocate(&[&[vtable], &fields.concat()[..]].concat())
    }

    /// The end-to-end tests have only the newest layout, so the older ones are built here.
    #[test]
    fn every_combination_of_the_known_layouts_is_read() {
        let reader = TensorReader::new(Copied::new());
        let empty_string = allocate(&[]);
        for counts in [&[1, 1][..], &[1 << 32 | 1]] {
            for name in [&[empty_string][..], &[empty_string, 0, 0, 0]] {
                for flag in [&[][..], &[0], &[1]] {
                    let tensor = |class, data, autograd| {
                        let storage = instance(c"N3c1011StorageImplE", &[counts, &[data, 0, 0, 0, 3000]]);
                        instance(class, &[counts, &[storage, autograd]])
                    };
                    let read = |class, gradient_class| {
                        let gradient = tensor(gradient_class, 0x7000, 0);
                        let autograd = instance(c"N5torch8autograd12AutogradMetaE", &[name, &[gradient]]);
                        let object = allocate(&[&[1, 0], flag, &[tensor(class, 0x5000, autograd)]].concat());
                        let tensor = reader.of_object(object)?;
                        assert_eq!(reader.storage_bytes(tensor), Some(3000));
                        Some((reader.data(tensor)?, reader.gradient(tensor).and_then(|tensor| reader.data(tensor))))
                    };
                    let (plain, undefined) = (c"N3c1010TensorImplE", c"N3c1019UndefinedTensorImplE");
                    assert_eq!(read(plain, plain), Some((0x5000, Some(0x7000))));
                    assert_eq!(read(plain, undefined), Some((0x5000, None)));
                    assert_eq!(read(undefined, plain), None);
                }
            }
        }
    }
}
